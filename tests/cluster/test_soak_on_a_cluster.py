"""Runs on a cluster under faults. `make soak` has many more of them."""

import contextlib
import time

import pytest
from support import kube, soak
from testbed import node


class ClusterSoak(soak.Soak):
    def __init__(self, stack, namespace, proxy):
        super().__init__(stack)
        self._namespace, self._proxy = namespace, proxy
        self.faults += [self.evict_a_pod, self.cut_watches_and_logs, self.lose_the_network]
        self.faults += [self.restart_the_api_server] * (
            kube.given("KUBECONFIG") == str(node.KUBECONFIG)
        )

    def kill(self, replica, part):
        code = f"import os; os.kill({replica.pids[0]}, 9)"
        with self._pod_of(replica, part) as pod:
            self._namespace.kubectl("exec", pod, "--", "python3", "-c", code)
            return True

    def evict_a_pod(self):
        def evict(replica, part):
            with self._pod_of(replica, part) as pod:
                self._namespace.evict(pod)
                return True

        return self.strike_a_replica(evict, self.random.choice([0, -1]))

    def cut_watches_and_logs(self):
        self._proxy.cut()
        return True

    def lose_the_network(self):
        self._proxy.is_down = True
        self._proxy.cut()
        time.sleep(self.random.uniform(0.5, 4))
        self._proxy.is_down = False
        return True

    def restart_the_api_server(self):
        node.restart_api_server()
        return True

    def leftovers(self):
        return self._namespace.leftovers()

    @contextlib.contextmanager
    def _pod_of(self, replica, part):
        """What is done to it may fail, as it may have ended by now."""
        pods = (pod for pod in self._namespace.pods() if pod["status"]["phase"] == "Running")
        names = (pod["metadata"]["name"] for pod in pods)
        own = (
            n
            for n in names
            if n.startswith(f"{part.name}-") and n.split("-")[-2] == str(replica.index)
        )
        with contextlib.suppress(AssertionError):
            yield next(own, "none")


@pytest.mark.timeout(0)  # each wait has its own bound
@kube.alone
def test_runs_end_whole_whatever_is_killed_evicted_or_cut(namespace, proxy):
    with contextlib.ExitStack() as stack:
        workloads = [
            soak.job(1200, "--gpus 1 --engine job"),
            soak.search(400, 4, "--gpus 1 --engine optuna"),
            soak.pipeline(500, "--engine direct"),
            soak.loop_without_retries(40, "--gpus 1 --engine job"),
        ]
        ClusterSoak(stack, namespace, proxy).go(workloads, faults=10, pause=3)
