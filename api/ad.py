"""Automatic differentiation."""

from glisk.runtime.autodiff.forward import FwdMode
from glisk.runtime.autodiff.tape import Tape, clear_all_gradients, grad_for, grad_replaced, no_grad
from glisk.runtime.autodiff.torch_function import torch_function

__all__ = ["FwdMode", "Tape", "clear_all_gradients", "grad_for", "grad_replaced", "no_grad", "torch_function"]
