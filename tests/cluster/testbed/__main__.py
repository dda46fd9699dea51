"""python -m testbed install | up | down | exec COMMAND... | run COMMAND...

`exec` runs a command beside a cluster that is up. `run` starts one for it, and ends it afterwards.
"""

import os
import subprocess
import sys

from . import machine, node, programs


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
    return subprocess.call([*machine.ENTER_NETWORK, *command], env=inherited | variables)


def run(command):
    programs.install()
    try:
        node.start()
        return execute(command)
    finally:
        node.stop()


match sys.argv[1:]:
    case _ if sys.platform != "linux" or os.geteuid():
        sys.exit("The test cluster needs Linux and root. TEST_KUBECONFIG names any other cluster.")
    case ["install"]:
        programs.install()
    case ["up"]:
        node.start()
    case ["down"]:
        node.stop()
    case ["exec", *command] if command:
        sys.exit(execute(command))
    case ["run", *command] if command:
        sys.exit(run(command))
    case _:
        sys.exit(__doc__)
