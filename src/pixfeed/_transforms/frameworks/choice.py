"""From a Loader's `to` and `device` to a Handoff."""

from pixfeed._transforms.frameworks.handoff import Handoff
from pixfeed._util.arguments import one_of
from pixfeed._util.extras import needs

FRAMEWORKS = ("numpy", "torch", "jax", "tensorflow")


def handoff_to(to: str, device: object) -> Handoff:
    one_of("to", to, FRAMEWORKS)
    if to == "torch":
        with needs("torch", 'to="torch"'):
            from pixfeed._transforms.frameworks.torch import to_torch
        return to_torch(device)
    if to == "jax":
        with needs("jax", 'to="jax"'):
            from pixfeed._transforms.frameworks.jax import to_jax
        return to_jax(device)
    if to == "tensorflow":
        if device is not None:
            raise ValueError(
                f"TensorFlow moves tensors to where they are used. Leave out device={device!r}."
            )
        with needs("tensorflow", 'to="tensorflow"'):
            from pixfeed._transforms.frameworks.tensorflow import ToTensorFlow
        return ToTensorFlow()
    if device is not None:
        raise ValueError(f'NumPy arrays cannot go to device={device!r}. Add to="torch" or "jax".')
    return Handoff()
