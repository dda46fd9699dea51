"""`mlt.log_image` takes PyTorch's tensors as training code has them."""

from pathlib import Path

import jupyter_mltrain as mlt

CODE = """
import torch, jupyter_mltrain as mlt
image = torch.rand(3, 8, 4, requires_grad=True)  # channels first, though its width could be RGBA
mlt.log_image(image * 2 - 1, name="one", step=torch.tensor(7))
mlt.log_image(torch.rand(6, 1, 5, 9).bfloat16(), name="batch")
mlt.log_image([image, image[0] > 0.5], name="pair")
"""


def test_tensors_with_gradients_channels_first_and_batches_become_images():
    run = mlt.pytorchjob(CODE, "images").wait()
    shapes = {}
    for artifact in run.artifacts:
        header = Path(artifact.path).read_bytes()
        shapes[artifact.name] = (int.from_bytes(header[16:20]), int.from_bytes(header[20:24]))
    assert shapes == {"one": (4, 8), "batch": (31, 12), "pair": (10, 8)}
    assert run.artifacts[0].steps == [7]
