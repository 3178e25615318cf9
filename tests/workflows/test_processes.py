"""Two real processes on loopback, and one per core."""

import subprocess
import sys

import pytest
import torch

from files import LIDC, MNIST, PROB, QUBIQ, case_folders, contents, evaluate, infer, lidc_slices, read, rows
from label_files import evaluate_classifier, vector_table
from multirater.inference import engine

PROBE = """
import sys, torch, monai.bundle
from multirater.system import processes
from multirater.training.batches import SeededBatches
from multirater.training.handlers import Checkpoints

check, shared, seen = Checkpoints._check_loss, SeededBatches.__iter__, []
def noted(self):
    batches = list(shared(self))
    seen[:] = [index for _, indices in batches for index in indices]
    return iter(batches)
def probe(self, engine):
    check(self, engine)
    torch.save([list(self.network.parameters()), seen, torch.initial_seed()], f"{sys.argv[1]}/{processes.rank()}.pt")
Checkpoints._check_loss, SeededBatches.__iter__ = probe, noted
_, folder, *configs, data, settings = sys.argv
monai.bundle.run(config_file=configs, dataset_dir=data, output_dir=f"{folder}/mine", **eval(settings))
"""


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    command += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)


def shared_run(bundle, configs, dataset, output, *settings):
    files = repr([str(bundle / "configs" / name) for name in configs])
    return torchrun(
        "-m", "monai.bundle", "run", "--config_file", files, "--dataset_dir", dataset, "--output_dir", output, *settings
    )


@pytest.mark.slow
@pytest.mark.parametrize("bundle", [QUBIQ, LIDC, PROB, MNIST], ids=lambda own: own.name)
def test_two_processes_train_one_network_on_different_cases_and_noise(bundle, tmp_path):
    settings = {"epochs": 2, "batch_size": 2, "epoch_size": 4}
    data = case_folders(tmp_path / "data", 5) if bundle == QUBIQ else lidc_slices(tmp_path / "data", 5, 1)
    if bundle == MNIST:
        data, settings = (
            vector_table(tmp_path / "vectors", {"a": 0.9, "b": 0.8}, 256),
            {"epochs": 2, "epoch_steps": 1, "priors": {"a": 0.9}},
        )
    (tmp_path / "probe.py").write_text(PROBE)
    configs = [bundle / "configs" / name for name in ("train.json", "multi_gpu_train.json")]
    done = torchrun(tmp_path / "probe.py", tmp_path, *configs, data, settings)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Epoch 2/2") == 1
    (weights, cases, seed), (others, other_cases, other_seed) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert all(map(torch.equal, weights, others))
    assert sorted(cases + other_cases) == list(range(256 if bundle == MNIST else 4))
    assert seed != other_seed
    assert "backend" not in read(tmp_path / "mine/configs/train.json")
    scored = (
        read(evaluate_classifier(tmp_path / "mine", data, tmp_path / "x"))
        if bundle == MNIST
        else evaluate(tmp_path / "mine", data, tmp_path / "x")
    )
    assert scored["cases"] == (60 if bundle == MNIST else 1)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 5])
def test_shared_inference_and_evaluation_equal_those_of_one_process(trained, tmp_path, count):
    data = case_folders(tmp_path / "data", count, seed=3)
    for configs, output, alone in (
        (["inference.json"], "maps", infer),
        (["train.json", "evaluate.json"], "scores", evaluate),
    ):
        done = shared_run(trained, configs, data, tmp_path / output, "--draws", "3")
        assert done.returncode == 0, done.stderr
        alone(trained, data, tmp_path / f"{output}_alone")
        assert contents(tmp_path / output) == contents(tmp_path / f"{output}_alone")
    assert len(rows(tmp_path / "scores/cases.csv")) == count


@pytest.mark.slow
def test_a_fault_in_one_process_is_named_and_the_other_cases_are_finished(trained, tmp_path):
    data = case_folders(tmp_path / "data", 4)
    (data / "case1/image.nii.gz").write_bytes(b"cut")
    done = shared_run(trained, ["inference.json", "multi_gpu_train.json"], data, tmp_path / "out")
    assert (done.returncode > 0, "1 of 4 cases" in done.stderr) == (True, True)
    assert sorted(path.parent.name for path in (tmp_path / "out").glob("*/summary.json")) == ["case0", "case2", "case3"]


def test_a_process_per_core_writes_the_same_files(trained, phantoms, tmp_path, monkeypatch):
    alone = contents(infer(trained, phantoms, tmp_path / "alone", draws=10))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(engine, "WORTH_PROCESSES", 2)
    assert contents(infer(trained, phantoms, tmp_path / "forked", draws=10)) == alone
