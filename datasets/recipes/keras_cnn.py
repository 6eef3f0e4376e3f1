"""Keras's image classifiers with seeded weights, as SavedModels and as frozen graphs."""

from functools import partial
from pathlib import Path
from typing import Any

from .recording import SAMPLES, Recipe, Tensors, noise, write_reference

IMAGE = (224, 224, 3)


def _calibrated(application: str) -> Any:
    """Fresh batch norms let the signal die out over the layers; one batch's statistics keep it alive."""
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, application)(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(noise(4, *IMAGE, seed=SAMPLES), training=True)
    return model


def classifier(application: str, folder: Path, *, frozen: bool) -> None:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    model = _calibrated(application)
    serve = tf.function(lambda image: {"logits": model(image, training=False)})
    function = serve.get_concrete_function(tf.TensorSpec((None, *IMAGE), name="image"))
    output = "logits"
    if frozen:
        constant_function = convert_variables_to_constants_v2(function)
        (folder / "model.pb").write_bytes(constant_function.graph.as_graph_def().SerializeToString())
        output = constant_function.outputs[0].name
    else:
        root = tf.Module()
        root.weights = [weight.value for weight in model.variables]
        tf.saved_model.save(root, folder, signatures=function)

    def run(inputs: Tensors) -> Tensors:
        return {output: function(tf.constant(inputs["image"]))["logits"].numpy()}

    write_reference(folder, ({"image": noise(1, *IMAGE, seed=seed)} for seed in range(SAMPLES)), run)


RECIPES: dict[str, Recipe] = {
    f"keras_{application.lower()}{suffix}": partial(classifier, application, frozen=frozen)
    for application in ("MobileNetV2", "ResNet50", "EfficientNetB0")
    for suffix, frozen in (("", False), ("_frozen", True))
}
