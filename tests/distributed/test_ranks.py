"""Jobs of local processes, under the `mpiexec` of the mpich wheel."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import meshio
import numpy as np
import pytest

from glisk import distributed
from tests.cli.command import glisk, without_display, write
from tests.distributed import job
from tests.library.vtk_files import listed, read_raw

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the mpich wheel is not built for Windows")


def mpiexec(folder, ranks, *arguments, status=0, **variables):
    command = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", str(ranks), sys.executable, *arguments]
    # The launcher ends its own ranks at this limit, which a timeout here would not.
    environment = without_display(MPIEXEC_TIMEOUT="240", LP_NUM_THREADS="1", GLISK_VERIFY="0", **variables)
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def test_halos_migration_reductions_and_checkpoints_from_4_ranks_to_1_to_2(ti, tmp_path):
    mpiexec(tmp_path, 4, job.__file__, "four.npz")
    job.main(tmp_path / "one.npz", tmp_path / "four.npz")
    mpiexec(tmp_path, 2, job.__file__, "two.npz", "one.npz")


def run_demo(folder, ranks, *arguments):
    """The frames, which are the same bytes as one rank writes."""
    arguments = "demo", *arguments, "--headless", "--frames", "2"
    glisk(folder, *arguments, "--vtk", "one", "--record", "one.png", GLISK_VERIFY="0")
    done = mpiexec(folder, ranks, "-m", "glisk", *arguments, "--vtk", "many", "--record", "many.png")
    one, many = ({path.name: path.read_bytes() for path in (folder / name).iterdir()} for name in ("one", "many"))
    assert len(one) == 3 and one == many
    assert done.stdout.count("Recorded") == 1
    return listed(folder / "many" / f"{arguments[1]}.pvd")


def test_the_water_on_4_ranks(tmp_path):
    frames = run_demo(tmp_path, 4, "sph", "--particles", "600")
    (early, before), (late, after) = ((time, meshio.read(path)) for time, path in frames)
    data = after.point_data
    assert data["id"].ravel().tolist() == [*range(600)]
    # An id stays with its particle: each has moved as its own velocity says, to a third of the spacing.
    mean_velocity = (before.point_data["velocity"] + data["velocity"]) / 2
    assert np.abs(after.points - before.points - (late - early) * mean_velocity).max() < 0.025 / 3
    assert np.median(data["density"]) == pytest.approx(1, abs=0.01) and data["pressure"].max() > 0


def test_the_tunnel_on_2_ranks(tmp_path):
    frames = run_demo(tmp_path, 2, "tunnel", "--rows", "16")
    attributes, data = read_raw(frames[-1][1])
    assert [time for time, _ in frames] == [28, 56] and attributes["Extent"] == "0 31 0 15 0 0"
    assert data["velocity"].reshape(16, 32, 3)[:, 0, 0] == pytest.approx(0.1)  # the wind at the inlet
    assert data["density"].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("on_rank_1", "words"),
    [
        ("raise KeyError('no such valve')", ["line 3", "no such valve", "rank 1 of 2 failed"]),
        ("raise SystemExit('out of water')", ["out of water", "rank 1 is at the end of the program"]),
        ("distributed.reduce(1, 'max')", ["rank 0 is at `reduce` to a sum", "rank 1 is at `reduce` to a max"]),
    ],
)
def test_a_rank_that_fails_or_strays_ends_the_job(on_rank_1, words, tmp_path):
    source = f"from glisk import distributed\nif distributed.rank == 1:\n    {on_rank_1}\ndistributed.reduce(1)\n"
    error = mpiexec(tmp_path, 2, write(tmp_path, source), status=1).stderr
    assert [word for word in words if word not in error] == []


@pytest.mark.parametrize(("command", "seconds"), [((), "1"), (("-m", "glisk", "run"), "600")])
def test_so_does_one_that_fails_before_mpi_has_started(command, seconds, tmp_path):
    source = "import os\nassert os.environ['PMI_RANK'] == '0', 'no such valve'\nimport glisk.distributed\n"
    done = mpiexec(tmp_path, 2, *command, write(tmp_path, source), status=None, GLISK_JOIN_SECONDS=seconds)
    assert done.returncode and "no such valve" in done.stderr and "TIMED OUT" not in done.stdout + done.stderr


def test_a_launcher_that_mpi_does_not_know_is_refused(tmp_path):
    program = write(tmp_path, "import glisk.distributed")
    environment = without_display(OMPI_COMM_WORLD_SIZE="2")
    done = subprocess.run([sys.executable, program], cwd=tmp_path, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 1 and b"2 ranks were launched, but MPI counts 1" in done.stderr


def test_one_rank_refuses_wrong_arrays_and_needs_no_mpi(ti):
    particles, grid = distributed.Particles(10), distributed.Grid((4, 4))
    with pytest.raises(ValueError, match="does not belong to this `Grid`"):
        grid.exchange(ti.field(float, 4))
    with pytest.raises(ValueError, match=r"shape \(10,\), not \(9,\)"):
        particles.scatter(particles.field(float), np.zeros(9))
    with pytest.raises(TypeError, match="positions are f32 or f64 vectors"):
        particles.exchange(particles.field(float))
    particles.labels.fill(0)
    with pytest.raises(distributed.RankError, match="no rank owns particle 1"):
        particles.gather(particles.field(float))
    assert "mpi4py" not in sys.modules and "GLISK_RANK_PROCESS" not in os.environ


SPARSE = """
import pytest

import glisk as ti
from glisk import distributed

ti.init()
mass, kind, word = ti.field(float), ti.field(ti.types.quant.int(5)), ti.BitpackedFields(32)
ti.root.pointer(ti.i, 8).bitmasked(ti.i, 2).place(mass)
word.place(kind)
ti.root.dense(ti.i, 4).place(word)
for i in [1, 6, 15][:: -1 if distributed.rank else 1]:
    mass[i] = kind[i % 4] = i
ti.save("state.npz", mass=mass, kind=kind)
mass[6] = kind[2] = distributed.rank
with pytest.raises(ti.CheckpointError, match="`mass` differs"):
    ti.save("state.npz", mass=mass)
ti.load("state.npz", mass=mass, kind=kind)
assert mass[6] == kind[2] == 6
"""


def test_sparse_and_quantised_fields_are_saved_if_the_ranks_agree(tmp_path):
    (tmp_path / "sparse.py").write_text(SPARSE)
    mpiexec(tmp_path, 2, "sparse.py")
