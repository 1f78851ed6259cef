"""Builds the Cython kernels and maps `datasets/` into the package. The rest is in pyproject.toml."""

import multiprocessing
import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# No -march or -ffast-math: wheels must run on any CPU, and censoring bounds are infinite. Wider vectors are
# chosen at run time (_util/simd.pxd). -fno-trapping-math changes no value; it lets loops with min and max vectorise.
FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-fno-trapping-math", "-fno-math-errno", "-g0"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,  # it would crash on a memoryview that was never set, and can pickle none that was
}

# Holds Cython's memoryview code once. Otherwise every extension compiles a copy, which is most of the build's time.
SHARED = "survstat._cython_shared"
# A spawned process would run this file again, so Cython translates in parallel only where processes are forked.
PROCESSES = os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0

extensions = [
    Extension(".".join(path.with_suffix("").parts), [path.as_posix()], extra_compile_args=FLAGS)
    for path in sorted(Path("survstat").rglob("*.pyx"))
]

setup(
    packages=[*find_packages(include=["survstat*"]), "survstat._datasets"],
    package_dir={"survstat": "survstat", "survstat._datasets": "datasets"},
    package_data={"survstat._datasets": ["*.csv", "README.md"], "": ["py.typed", "*.pyi", "*.pyx", "*.pxd"]},
    include_package_data=False,
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=cythonize(
        [*extensions, Extension(SHARED, [], extra_compile_args=FLAGS)],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED,
        nthreads=PROCESSES,
    ),
)
