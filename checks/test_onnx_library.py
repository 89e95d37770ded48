"""ONNX Runtime runs what `lanista-onnx` writes, and gets what Lanista's own executor gets."""

import zipfile

import numpy as np
import pytest
from support import probe, run, session


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return folder, probe(models={"folder": folder})


def outputs_of(path, truth, check=True):
    model = session(path, check)
    values = truth["inputs"] | truth["weights"]
    shapes = {given.name: [-1 if isinstance(n, str) else n for n in given.shape] for given in model.get_inputs()}
    return list(run(model, {name: np.float32(values[name]).reshape(shape) for name, shape in shapes.items()}).values())


def assert_agrees(path, truth, check=True):
    outputs = outputs_of(path, truth, check)
    assert len(outputs) == len(truth["outputs"])
    for actual, expected in zip(outputs, truth["outputs"]):
        np.testing.assert_allclose(actual.ravel(), expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("opset", range(9, 19))
@pytest.mark.parametrize("kind", ["opset", "unfolded"])
def test_every_opset(written, kind, opset):
    assert_agrees(written[0] / f"{kind}{opset}.onnx", written[1])


@pytest.mark.parametrize("name", ["weightless.onnx", "external.onnx", "directory/model.onnx"])
def test_weights_outside_the_model(written, name):
    assert_agrees(written[0] / name, written[1])
    assert (written[0] / name).stat().st_size < (written[0] / "opset18.onnx").stat().st_size - 3000


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip"])
def test_an_unpacked_archive_loads(written, name, tmp_path):
    zipfile.ZipFile(written[0] / name).extractall(tmp_path)
    assert_agrees(tmp_path / "model.onnx", written[1])


def test_a_custom_operator_replaces_its_body(written):
    assert b"ParametricSoftplus" in (written[0] / "custom.onnx").read_bytes()
    assert_agrees(written[0] / "custom.onnx", written[1], check=False)


def test_training_mode_keeps_dropout(written):
    memory = outputs_of(written[0] / "training.onnx", written[1])[0]
    assert np.abs(memory.ravel() - written[1]["outputs"][0]).max() > 1e-3
