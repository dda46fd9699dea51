"""python -m testbed ACTION

install          Get the cluster's programs and images.
up [--nodes N]   Start a cluster of 1 to 4 nodes, or 3: node, node2, node3 and node4.
down             End it.
cut NODE         Cut a node off from the others. The first has the control plane, and stays.
mend NODE        Connect it again.
exec COMMAND...  Run a command beside a cluster that is up.
run COMMAND...   Start a cluster for a command, and end it afterwards.
"""

import os
import subprocess
import sys

from . import machine, node, programs

NODES = 3


def execute(command):
    images = [*programs.ENVIRONMENTS, "notebook"]
    variables = {
        "PATH": f"{os.environ['PATH']}:{programs.TOOLS / 'bin'}",
        "TEST_KUBECONFIG": str(node.KUBECONFIG),
        "TEST_HOST_ADDRESS": machine.ADDRESS,
        "TEST_VOLUMES": str(machine.STATE / "volumes"),
        "TEST_TORCH_PYTHON": str(programs.ENVIRONMENTS["torch"] / "bin/python"),
        **{f"TEST_IMAGE_{name.upper()}": node.image_name(name) for name in images},
    }
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.call([*machine.FIRST.enter_network, *command], env=inherited | variables)


def run(command):
    programs.install()
    try:
        node.start(NODES)
        return execute(command)
    finally:
        node.stop()


def removable(name):
    machines = machine.removable()
    if name not in machines:
        sys.exit(f"`{name}` cannot be cut or mended. These can: {', '.join(machines) or 'none'}.")
    return machines[name]


match sys.argv[1:]:
    case _ if sys.platform != "linux" or os.geteuid():
        sys.exit("The test cluster needs Linux and root. TEST_KUBECONFIG names any other cluster.")
    case ["install"]:
        programs.install()
    case ["up"]:
        node.start(NODES)
    case ["up", "--nodes", count] if count.isdigit() and 1 <= int(count) <= machine.MOST_MACHINES:
        node.start(int(count))
    case ["cut", name]:
        removable(name).cut()
    case ["mend", name]:
        removable(name).mend()
    case ["down"]:
        node.stop()
    case ["exec", *command] if command:
        sys.exit(execute(command))
    case ["run", *command] if command:
        sys.exit(run(command))
    case _:
        sys.exit(__doc__)
