"""Record once with `pytest --assay-record`, and commit references/. From then on, `pytest` guards the numbers."""

from assay.pytest_plugin import Reference


def test_model(assay_reference: Reference) -> None:
    assay_reference("model.onnx", samples=8)
