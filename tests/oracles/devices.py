"""A pretend second device, which finds tensors on the wrong side without a GPU."""

import traceback

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

FAR = torch.device("cpu", 1)


def is_far(tensor):
    return getattr(tensor.untyped_storage(), "far", False)


class TwoDevices(TorchFunctionMode):
    """Marks memory that was asked for on `FAR`, and notes each call that CUDA would refuse."""

    def __init__(self):
        super().__init__()
        self.faults = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func == Tensor.device.__get__:
            return FAR if is_far(args[0]) else func(*args)
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        far, asked = any(map(is_far, tensors)), kwargs.get("device")
        mixed = far and any(t.ndim and not is_far(t) for t in tensors)
        if name in ("to", "type_as"):
            places = (a for a in args[1:] if isinstance(a, Tensor | str | torch.device))
            asked, mixed = asked or next(places, args[0]), False
        elif name == "cpu":
            asked = "cpu"
        elif name in ("numpy", "__array__"):
            mixed = far and not kwargs.get("force")
        elif name == "__getitem__":
            mixed = far and not is_far(args[0])  # an index may stay behind
        elif name == "index_put":
            mixed = is_far(args[0]) != is_far(args[2])
        elif name == "__setitem__":
            indices = [t for t in tree_leaves(args[1]) if isinstance(t, Tensor)]
            apart = (
                isinstance(args[2], Tensor) and args[2].ndim and is_far(args[2]) != is_far(args[0])
            )
            mixed = bool(indices) and (apart or (far and not is_far(args[0])))
        elif name.startswith(("new_", "_has_compat")) or name in (
            "copy_",
            "__set__",
            "expand_as",
            "view_as",
        ):
            far, mixed = is_far(args[0]), False
        if mixed:
            ours = [f for f in traceback.extract_stack() if "site-packages" not in f.filename]
            self.faults.add(f"{ours[-2].filename}:{ours[-2].lineno} {name}")

        result = func(*args, **kwargs)
        if asked is not None:
            far = is_far(asked) if isinstance(asked, Tensor) else torch.device(asked) == FAR
            if isinstance(result, Tensor) and tensors and is_far(tensors[0]) != far:
                result = result.clone()
        given = [t.untyped_storage() for t in tensors]
        for t in tree_leaves(result) if far and name not in ("__get__", "__set__") else ():
            if isinstance(t, Tensor) and not any(t.untyped_storage() is s for s in given):
                t.untyped_storage().far = True
        return result
