"""Runs on a cluster under faults. `make soak` has many more of them."""

import contextlib
import json
import time

import pytest
from support import kube, soak
from support.files import write
from support.waiting import until
from testbed import machine, node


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


class SoakWithLostNodes(ClusterSoak):
    """Each run first loses the node of a replica, for as long as Kubernetes takes to give it up."""

    def lose_a_node(self):
        def victims():
            running = [pod for pod in self._namespace.pods() if pod["status"]["phase"] == "Running"]
            return [pod for pod in running if pod["spec"]["nodeName"] in machine.removable()]

        victim = self.random.choice(until(victims))
        name = victim["spec"]["nodeName"]
        machine.removable()[name].cut()
        try:
            self.kills += sum(pod["spec"]["nodeName"] == name for pod in self._namespace.pods())
            until(lambda: self.run.status.is_final or self._is_given_up(victim))
        finally:
            machine.removable()[name].mend()
            kube.wait_until_usable(name)
        self.struck["lose_a_node"] += 1

    def leftovers(self):
        """A run with a store stays listed, by its ConfigMap and its Secret, until it is deleted."""
        kept = ("configmaps/", "secrets/")
        return [name for name in super().leftovers() if not name.startswith(kept)]

    def _is_given_up(self, victim):
        staying = [
            pod for pod in self._namespace.pods() if "deletionTimestamp" not in pod["metadata"]
        ]
        return victim["metadata"]["uid"] not in {pod["metadata"]["uid"] for pod in staying}

    def _start(self, workload, name):
        super()._start(workload, name)
        time.sleep(self.random.uniform(0, 3))
        self.lose_a_node()


@pytest.mark.timeout(0)
@pytest.mark.thorough
@kube.alone
def test_runs_end_whole_when_they_lose_a_node_too(namespace, proxy):
    if len(kube.removable_nodes()) < 2:
        pytest.skip("It needs the test cluster, with three nodes.")
    namespace.add_claim("shared")
    pod = write("pod.json", json.dumps({"spec": kube.placed(among=kube.removable_nodes())}))
    options = f"--store pvc://shared --pod-template {pod}"
    with contextlib.ExitStack() as stack:
        workloads = [
            soak.job(1200, f"--gpus 1 --engine job {options}"),
            soak.search(400, 4, f"--gpus 1 --engine optuna {options}"),
            soak.pipeline(500, f"--engine direct {options}"),
        ]
        SoakWithLostNodes(stack, namespace, proxy).go(workloads, faults=3, pause=3)


@pytest.mark.thorough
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
        ClusterSoak(stack, namespace, proxy).go(workloads, faults=soak.faults_wanted(10), pause=3)
