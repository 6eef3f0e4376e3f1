"""PyTorch -> ONNX -> verdict."""

import assay
import torch

module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.GELU()).eval()
images = [torch.randn(1, 3, 32, 32) for _ in range(4)]
torch.onnx.export(module, (images[0],), "model.onnx", input_names=["image"], dynamo=False)
assay.record(module, [{"image": image.numpy()} for image in images], "reference.h5")
print(report := assay.check("model.onnx", "reference.h5"))
assert report
