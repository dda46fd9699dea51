"""Roles, TensorFlow's own strategies, and what cannot be distributed."""

import json
import os
from pathlib import Path

import pytest
from support.files import write
from support.runs import DIGITS, codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

CUSTOM_STEP = """
def make_step(strategy, model, optimizer):
    def one(features, labels):
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(labels, model(features))
            loss = tf.reduce_sum(losses) / 48
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss
    return tf.function(lambda batches: strategy.run(one, next(batches)))
"""
OWN_STEP = """
@tf.function
def step(rows):
    with tf.GradientTape() as tape:
        loss = tf.math.reduce_std(model(rows))
    model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
"""
ACCURACY = "float((model.predict(x, verbose=0).argmax(1) == y).mean())"
WHO_AM_I = """
import json, os, jupyter_mltrain as mlt
facts = {**vars(mlt.replica()), **json.loads(os.environ["TF_CONFIG"]), "pid": os.getpid()}
facts["gpus"] = os.environ["CUDA_VISIBLE_DEVICES"]
open(f"{os.getpid()}.json", "w").write(json.dumps(facts))
"""


@pytest.fixture
def notebook(notebook):
    notebook.run(DIGITS + CUSTOM_STEP)
    return notebook


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    """A driver that lists four devices. TensorFlow itself sees none."""
    listing = "\n".join(f"echo 'GPU {index}: Test (UUID: GPU-{index})'" for index in range(4))
    write("bin/nvidia-smi", f"#!/bin/sh\n{listing}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def processes():
    return [json.loads(path.read_text()) for path in Path().glob("*.json")]


def test_each_role_is_a_process_with_a_true_tf_config():
    written = "[name for name in glob.glob('*.json') if os.path.getsize(name)]"
    finish_last = f"import glob\nwhile len({written}) < 5: pass"
    run = mlt.tfjob(WHO_AM_I + finish_last, workers=2, ps=1, chief=True, evaluator=True).wait()

    names = ["chief-0", "worker-0", "worker-1", "ps-0", "evaluator-0"]
    assert [(r.name, r.status) for r in run.replicas] == [(name, "Succeeded") for name in names]
    found = {f"{p['task']['type']}-{p['task']['index']}": p for p in processes()}
    assert sorted(found) == sorted(names)
    assert [found[name]["is_chief"] for name in names] == [True, False, False, False, False]
    assert [found[name]["rank"] for name in names] == [0, 1, 2, None, None]
    cluster = found["chief-0"]["cluster"]
    assert {role: len(set(hosts)) for role, hosts in cluster.items()} == {
        "chief": 1,
        "worker": 2,
        "ps": 1,
    }
    assert all(found[name]["cluster"] == cluster for name in names[:4])
    assert codes(run) == ["ps-unused"]


def test_the_tutorial_form_equals_one_process(notebook):
    notebook.run("keras.utils.set_random_seed(0); alone = build(); alone.fit(x, y, 48, 2)")
    notebook.run("keras.utils.set_random_seed(0)")
    notebook.run("""
        %%tfjob --workers 2 --chief --as run
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            model = build()
        model.fit(x, y, batch_size=16 * strategy.num_replicas_in_sync, epochs=2)
    """)
    assert notebook.value("gap(model, alone)") < 1e-5
    assert notebook.value("run.findings") == []


@pytest.mark.parametrize("made_in", ["cell", "notebook"])
def test_an_own_loop_uses_the_real_strategy(notebook, made_in):
    make = """
        keras.utils.set_random_seed(0)
        model, optimizer = build(), keras.optimizers.SGD(0.5)
        data = tf.data.Dataset.from_tensor_slices((x, y)).batch(48)
    """.replace("\n        ", "; ")[2:].strip()
    notebook.run(f"""
        {make}
        step, batches = make_step(tf.distribute.get_strategy(), model, optimizer), iter(data)
        for _ in range(5): step(batches)
        alone = model
        {make}
    """)
    notebook.run(f"""
        %%tfjob --workers 2 --as run
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            {make if made_in == "cell" else "pass"}
        step = make_step(strategy, model, optimizer)
        batches = iter(strategy.experimental_distribute_dataset(data))
        for _ in range(5): step(batches)
        replicas = strategy.num_replicas_in_sync
    """)
    assert notebook.value("replicas") == 2
    assert notebook.value("gap(model, alone)") < 1e-5
    assert "separate-copies" not in notebook.value("[finding.code for finding in run.findings]")


def test_a_coordinator_trains_on_parameter_servers(notebook):
    notebook.run("features = tf.constant(x)")
    notebook.run("""
        %%tfjob --workers 2 --ps 1 --as run
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        strategy = tf.distribute.ParameterServerStrategy(resolver)
        with strategy.scope():
            model, optimizer = build(), keras.optimizers.SGD(0.5)
            optimizer.build(model.trainable_weights)
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        rows = features.numpy()
        def batches():
            return tf.data.Dataset.from_tensor_slices((rows, y)).repeat().shuffle(99).batch(48)
        step = make_step(strategy, model, optimizer)
        per_worker = iter(coordinator.create_per_worker_dataset(tf.function(batches)))
        for _ in range(80): coordinator.schedule(step, args=(per_worker,))
        coordinator.join()
        device = model.weights[0].value.device
    """)
    assert "/job:ps" in notebook.value("device")
    assert notebook.value(ACCURACY) > 0.8
    assert notebook.value("[(r.name, r.status) for r in run.replicas]") == [
        (name, "Succeeded") for name in ("chief-0", "worker-0", "worker-1", "ps-0")
    ]


def test_a_tf1_script_runs_on_every_task_and_its_server_is_stopped():
    run = mlt.tfjob(
        """
        import json, os, tensorflow.compat.v1 as tf
        tf.disable_eager_execution()
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = tf.train.ClusterSpec(config["cluster"]), config["task"]
        server = tf.train.Server(cluster, job_name=task["type"], task_index=task["index"])
        if task["type"] == "ps":
            server.join()
        own = f"/job:worker/task:{task['index']}"
        with tf.device(tf.train.replica_device_setter(worker_device=own, cluster=cluster)):
            count = tf.get_variable("count", initializer=0)
            bump = count.assign_add(1, use_locking=True)
        session = tf.train.MonitoredTrainingSession(
            server.target, is_chief=task["index"] == 0, config=tf.ConfigProto(
                device_filters=["/job:ps", own]))
        for _ in range(5): session.run(bump)
        while (total := int(session.run(count))) < 10: pass
        """,
        workers=2,
        ps=1,
        out="total",
    ).wait()
    assert run.outputs["total"] == 10
    assert [replica.status for replica in run.replicas] == ["Succeeded"] * 3


@pytest.mark.parametrize(
    ("options", "strategy"),
    [
        ("--workers 2", "MultiWorkerMirroredStrategy()"),
        ("--workers 2 --ps 1", "ParameterServerStrategy(resolver)"),
    ],
)
def test_tf_keras_fits_under_its_own_strategy(notebook, options, strategy):
    notebook.run(f"""
        %%tfjob {options} --as run
        import tf_keras
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        with tf.distribute.{strategy}.scope():
            normalize = tf_keras.layers.BatchNormalization(momentum=0.5, input_shape=(64,))
            model = tf_keras.Sequential([normalize, tf_keras.layers.Dense(10, "softmax")])
            model.compile(tf_keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
        data = tf.data.Dataset.from_tensor_slices((x, y)).repeat().batch(48)
        history = model.fit(data, epochs=3, steps_per_epoch=10)
    """)
    assert notebook.value(ACCURACY) > 0.8
    assert notebook.value("run.history['loss']") == pytest.approx(
        notebook.value("[float(loss) for loss in history.history['loss']]")
    )
    assert notebook.value("run.findings") == []


def test_an_evaluator_runs_its_own_branch_to_the_end():
    code = """
import time, jupyter_mltrain as mlt
path = mlt.checkpoint_dir() / "model.keras"
if mlt.replica().role == "evaluator":
    while not path.exists(): time.sleep(0.05)
    mlt.log(score=keras.saving.load_model(path).evaluate(x, y))
else:
    model = build()
    model.fit(x, y)
    model.save(path)
    mlt.log(score=model.evaluate(x, y))
"""
    chief, _, evaluator = mlt.tfjob(DIGITS + code, workers=2, evaluator=True).wait().replicas
    assert evaluator.history["score"] == pytest.approx(chief.history["score"], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ps": 1}, "cannot `fit` with parameter servers"),
        ({"evaluator": True}, "separate copy"),
        ({"workers": 2, "gpus": 1}, r"needs 2 GPUs \(2 worker x 1\), and this machine has 0"),
    ],
)
def test_a_fit_that_cannot_be_distributed_is_refused_at_once(options, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    before = mlt.runs()
    with pytest.raises(mlt.Error, match=expected):
        mlt.tfjob(DIGITS + "build().fit(x, y)", **options)
    assert mlt.runs() == before


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        ("if me.is_chief: build().fit(x, y)", {}, "worker-0 called `fit`, but worker-1 reached"),
        ("build().fit(x, y, epochs=1 + me.index)", {}, "went different ways"),
        (
            "build().fit(x[: 64 + 64 * me.index], y[: 64 + 64 * me.index], shuffle=False)",
            {},
            "ways",
        ),
        ("build().fit(x[me.index :: 2], y[me.index :: 2])", {}, "read different batches"),
        ("getattr(build(), 'f' + 'it')(x, y)", {"ps": 1}, "with parameter servers"),
        (
            "with tf.distribute.MultiWorkerMirroredStrategy().scope(): build().fit(x, y)",
            {"strategy": "none"},
            "Remove `--strategy none`",
        ),
        (
            "strategy = tf.distribute.MultiWorkerMirroredStrategy()\n"
            "if me.is_chief: strategy.reduce('sum', strategy.run(lambda: tf.ones(())), None)",
            {},
            "worker-0 waited for worker-1",
        ),
        (
            "schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 * (1 + me.rank))\n"
            "build().fit(x, y, callbacks=[schedule])",
            {},
            "different values of",
        ),
        (
            "build().fit(x, y, steps_per_epoch=2 + me.rank)",
            {"env": "MLTRAIN_SHARED_MEMORY=0"},
            "different numbers of steps",
        ),
        (f"model = build()\n{OWN_STEP}step(tf.constant(x[me.rank :: 2]))", {}, "different inputs"),
        (
            f"model = build()\n{OWN_STEP}step(tf.constant(x))\nif me.rank: step(tf.constant(x))",
            {"env": "MLTRAIN_SHARED_MEMORY=0"},
            "went different ways",
        ),
        (
            f"model = build()\n{OWN_STEP}step(tf.constant(x))\nmodel.weights[0].assign_add("
            "tf.ones((64, 16)) * me.rank)",
            {},
            "have ended with different values",
        ),
        (
            "import tf_keras\nmodel = tf_keras.Sequential([tf_keras.layers.Dense(1)])\n"
            "model.compile('sgd', 'mse'); model.fit(x, y)",
            {},
            "each trains its own copy",
        ),
    ],
)
def test_workers_that_part_ways_say_so_and_do_not_hang(code, options, expected):
    me = "import jupyter_mltrain as mlt\nme = mlt.replica()\n"
    assert expected in str(
        failure_of(mlt.tfjob(DIGITS + me + code, workers=2, retries=1, **options))
    )


def test_separate_copies_that_were_asked_for_are_a_finding():
    run = mlt.tfjob(DIGITS + "build().fit(x, y)", workers=2, strategy="none", out="x").wait()
    assert codes(run) == ["separate-copies"]


@pytest.mark.thorough
def test_each_gpu_gets_a_process_and_a_second_job_waits_for_it(four_gpus, monkeypatch):
    monkeypatch.setenv("MLTRAIN_ALLOW", "no-gpu")
    code = DIGITS + WHO_AM_I + "build().fit(x, y)\n" + gate()
    first = mlt.tfjob(code, "holder", workers=1, chief=True, resources="chief:gpus=2", gpus=1)
    until(lambda: first.status != "Pending")
    second = mlt.tfjob(
        "import os; seen = os.environ['CUDA_VISIBLE_DEVICES']", gpus=2, strategy="none"
    )
    until(lambda: f"in use by {first.name}" in second._repr_html_())
    assert second.status == "Pending"
    Path("go").touch()

    assert codes(first.wait()) == ["gpu-not-seen", "nccl-unavailable"]
    assert "libnccl.so.2" in first.findings[1].message
    found = sorted((p["rank"], p["gpus"], *p["task"].values()) for p in processes())
    assert found == [(0, "0", "chief", 0), (1, "1", "worker", 0), (2, "2", "worker", 1)]
    assert second.wait().outputs["seen"] == "0,1"
    with pytest.raises(mlt.Error, match=r"needs 6 GPUs .* has 4"):
        mlt.tfjob("pass", workers=3, gpus=2)


def test_unrelated_words_do_not_change_the_mode(capsys, monkeypatch, tmp_path):
    write("unused_loop.py", "def loop(strategy): strategy.run(tf.distribute.MirroredStrategy)")
    monkeypatch.syspath_prepend(tmp_path)
    mlt.tfjob(
        DIGITS + "import unused_loop, subprocess\nsubprocess.run(['Server']); build().fit(x, y)",
        workers=2,
        dry_run=True,
    )
    assert "mode: data-parallel" in capsys.readouterr().out


@pytest.mark.thorough
def test_fresh_processes_agree_on_the_order_of_a_set(monkeypatch):
    monkeypatch.setenv("MLTRAIN_WARM", "no")
    run = mlt.tfjob("print(*set('abcdefghijklmnop'))", workers=2).wait()
    assert run.logs("worker-0").splitlines()[-1] == run.logs("worker-1").splitlines()[-1]
