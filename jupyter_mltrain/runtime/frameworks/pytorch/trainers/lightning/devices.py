"""Gives Lightning the job's processes, in place of those that it would start or do without."""

from __future__ import annotations

import contextlib
import inspect
from importlib import import_module
from typing import Any

import torch

from ....patching import replaces
from ..context import Context
from . import evaluation, validation

_ENTRIES = ("fit", "validate", "test", "predict")


def install_trainer(context: Context, package: Any) -> None:
    connectors = import_module(f"{package.__name__}.trainer.connectors.accelerator_connector")
    _choose_devices(context, package, connectors, connectors._AcceleratorConnector)
    if context.group.size > 1 and not context.job.launch.host:
        _prepare_data_once(package)
    if context.distributes:
        evaluation.install(package)
        validation.install(package)

    def enter(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        old = trainer._accelerator_connector
        if not context.is_set_up(old):
            trainer._accelerator_connector = type(old)(
                **_arguments_of(context, package, old, old._precision_plugin_flag),
                sync_batchnorm=old._layer_sync is not None,
                use_distributed_sampler=old.use_distributed_sampler,
            )
            if old.strategy.lightning_module is not None:
                trainer.strategy.connect(old.strategy.lightning_module)
        return original(trainer, *args, **kwargs)

    for name in _ENTRIES:
        replaces(package.Trainer, name)(enter)


def install_fabric(context: Context, package: Any) -> None:
    connectors = import_module(f"{package.__name__}.connector")
    _choose_devices(context, package, connectors, connectors._Connector)

    def renew(fabric: Any) -> None:
        old = fabric._connector
        if context.is_set_up(old):
            return
        new = type(old)(**_arguments_of(context, package, old, old._precision_instance))
        fabric._connector = new
        fabric._strategy = new.strategy
        fabric._accelerator = new.accelerator
        fabric._precision = new.strategy.precision
        fabric._launched = False

    @replaces(package.Fabric, "launch")
    def launch(original: Any, fabric: Any, *args: Any, **kwargs: Any) -> Any:
        renew(fabric)
        return original(fabric, *args, **kwargs)

    @replaces(package.Fabric, "_validate_launched")
    def validate_launched(original: Any, fabric: Any) -> None:
        renew(fabric)
        if context.distributes and not fabric._launched:  # code for one device need not call it
            fabric.launch()
        original(fabric)


def _choose_devices(context: Context, package: Any, connectors: Any, connector_class: Any) -> None:
    """Change the arguments with which a `Trainer` or a `Fabric` chooses its strategy."""
    connectors._IS_INTERACTIVE = False  # it goes by our shell, and would refuse DDP
    connectors.TorchElasticEnvironment.detect = staticmethod(lambda: True)
    # A warm server may have imported it before this process had a rank.
    package.utilities.rank_zero_only.rank = context.group.rank
    launch = context.job.launch

    @replaces(connector_class, "__init__")
    def init(original: Any, connector: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(connector, *args, **kwargs)
        call.apply_defaults()
        arguments = call.arguments
        is_single = isinstance(arguments["strategy"], package.strategies.SingleDeviceStrategy)
        is_single |= arguments["strategy"] == "single_device"
        wanted = _count(arguments["devices"]) * arguments["num_nodes"]
        if arguments["strategy"] == "auto" and wanted == 1 and str(arguments["devices"]) != "-1":
            kinds = evaluation.Devices
            evaluation.ASKED[connector] = kinds.ANY if arguments["devices"] == "auto" else kinds.ONE
        if context.may_distribute and not is_single and (context.distributes or wanted > 1):
            if wanted not in (1, context.group.size):
                _report_other_count(context, wanted)
            if arguments["accelerator"] == "auto" and not torch.cuda.is_available():
                arguments["accelerator"] = "cpu"  # and not a Mac's GPU, which DDP refuses
            arguments["devices"] = len(launch.me.addresses)
            arguments["num_nodes"] = len(launch.training_peers)
            arguments["strategy"] = _strategy(context, package, arguments["strategy"])
        original(*call.args, **call.kwargs)
        context.note_set_up(connector)


def _count(devices: Any) -> int:
    """Return how many devices the code has asked for, or 1 if it has left that open."""
    if isinstance(devices, str) and "," in devices:
        devices = devices.strip(",").split(",")
    if isinstance(devices, (list, tuple)):
        return len(devices)
    return int(devices) if str(devices).isdigit() else 1


def _report_other_count(context: Context, wanted: int) -> None:
    context.job.finding(
        "devices-replaced",
        f"The code asks Lightning for {wanted} devices, but the job has {context.group.size}. "
        "Lightning uses the job's devices, and each step trains on one batch for each of them.",
        "Set the number of devices with `--workers` and `--gpus`.",
    )


def _strategy(context: Context, package: Any, given: Any) -> Any:
    """Return the code's strategy, in the form that starts no processes."""
    if given == "auto" and context.distributes:
        # A module that was written for one device need not use every parameter in every step.
        return package.strategies.DDPStrategy(find_unused_parameters=True)
    if isinstance(given, str):
        for start_method in ("_spawn", "_fork", "_notebook"):
            given = given.replace(start_method, "")
    elif hasattr(given, "_start_method"):
        given._start_method = "popen"
    return given


def _arguments_of(context: Context, package: Any, old: Any, precision: Any) -> dict[str, Any]:
    """Return the arguments that make a connector from the notebook again."""
    arguments: dict[str, Any] = {"plugins": list(filter(None, [precision, old.checkpoint_io]))}
    if precision is None:
        arguments["precision"] = getattr(old, "_precision_flag", None) or old._precision_input
    if not context.job.launch.gpus and isinstance(old._accelerator_flag, str):
        arguments["accelerator"] = "cpu"
    strategy = old.strategy
    if isinstance(old._strategy_flag, str):
        arguments["strategy"] = old._strategy_flag
    elif type(strategy) is package.strategies.DDPStrategy:
        arguments["strategy"] = type(strategy)(**strategy._ddp_kwargs)
    elif isinstance(strategy, package.strategies.ParallelStrategy):
        # It keeps its settings, and is given its devices anew.
        for name in ("_accelerator", "_precision", "_precision_plugin", "_checkpoint_io"):
            setattr(strategy, name, None)
        strategy.cluster_environment = None
        strategy.parallel_devices = None
        arguments["strategy"] = strategy
    return arguments


def _prepare_data_once(package: Any) -> None:
    """Have only the chief call `prepare_data`: to Lightning, each replica here is a machine."""
    connectors = import_module(f"{package.__name__}.trainer.connectors.data_connector")

    @replaces(connectors._DataConnector, "prepare_data")
    def prepare_data(original: Any, connector: Any) -> None:
        trainer = connector.trainer
        with contextlib.ExitStack() as stack:
            for owner in (trainer.datamodule, trainer.lightning_module):
                if getattr(owner, "prepare_data_per_node", False):
                    owner.prepare_data_per_node = False
                    stack.callback(setattr, owner, "prepare_data_per_node", True)
            original(connector)
