"""Showing a single picture."""

import io
import sys
from typing import Any

import numpy as np

from glisk.runtime.ui.gui import GUI
from glisk.runtime.ui.recording import to_picture


def imshow(img: Any, title: str = "imshow") -> None:
    """Show an image: in a notebook's output, or else in a window until that is closed or Escape is pressed."""
    picture = to_picture(img)
    if "ipykernel" in sys.modules:
        file = io.BytesIO()
        picture.save(file, "PNG")
        sys.modules["IPython.display"].display({"image/png": file.getvalue()}, raw=True)
        return
    with GUI(title, picture.size) as gui:
        while gui.running:
            gui.set_image(np.rot90(np.asarray(picture), -1))
            gui.show()
            if gui.headless or gui.get_event(gui.ESCAPE):
                break
