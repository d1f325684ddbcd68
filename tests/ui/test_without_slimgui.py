"""slimgui has no wheel for some machines, so only widgets may need it."""

from tests.cli.command import glisk, write


def test_kernels_and_drawing_work_and_widgets_say_what_to_install(tmp_path):
    source = """
        import sys
        sys.modules["slimgui"] = None
        import glisk as ti
        from glisk.runtime import frames

        image = ti.Vector.field(3, ti.f32, (8, 8))

        @ti.kernel
        def redden():
            for i, j in image:
                image[i, j].x = 1

        redden()
        ti.GUI("bare", 8).show()
        window = ti.ui.Window("bare", (8, 8))
        frames.overlay = "a reload that failed"
        window.show()
        window.get_canvas().set_image(image)
        print(window.get_image_buffer_as_numpy()[4, 4, :3].tolist())
        window.get_gui().text("a widget")
    """
    done = glisk(tmp_path, "run", write(tmp_path, source), status=1)
    assert done.stdout == "[1.0, 0.0, 0.0]\n", done.stderr
    assert "ImportError: widgets need slimgui: pip install slimgui" in done.stderr
