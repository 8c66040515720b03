"""The schemes lie at the top of the repository, and are installed as numgp.schemes.

In a checkout, the link numgp/schemes does the same. The installation does without it, since git may not make links.
"""

from setuptools import find_packages, setup

setup(packages=sorted({*find_packages(include=["numgp*"]), "numgp.schemes"}), package_dir={"numgp.schemes": "schemes"})
