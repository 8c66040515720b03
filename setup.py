"""Compile the Cython modules, and install the schemes, which lie at the top of the repository, as numgp.schemes.

In a checkout, the link numgp/schemes does the same. The installation does without it, since git may not make links.
"""

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# The code of typed memoryviews is compiled once, and not into every module.
SHARED = "numgp._cython"
DIRECTIVES = {"boundscheck": False, "wraparound": False, "initializedcheck": False, "cdivision": True}


class BuildExtensions(build_ext):
    def build_extensions(self) -> None:
        # Some Pythons are built with -O2, at which GCC leaves most loops unvectorised. MSVC's default is its best.
        for extension in self.extensions if self.compiler.compiler_type != "msvc" else ():
            extension.extra_compile_args = ["-O3", "-g0", "-fno-math-errno"]
        self.parallel = True
        super().build_extensions()

    def run(self) -> None:
        # Python that is started in the checkout imports numgp from there, so the modules must be there too.
        super().run()
        self.copy_extensions_to_source()


extensions = [
    Extension("*", ["numgp/**/*.pyx"], include_dirs=[numpy.get_include()]),
    Extension(SHARED, ["numgp/_cython.c"]),
]
setup(
    packages=sorted({*find_packages(include=["numgp*"]), "numgp.schemes"}),
    package_dir={"numgp.schemes": "schemes"},
    ext_modules=cythonize(extensions, compiler_directives=DIRECTIVES, shared_utility_qualified_name=SHARED),
    cmdclass={"build_ext": BuildExtensions},
)
