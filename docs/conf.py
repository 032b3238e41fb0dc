"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`."""

from importlib.metadata import version as installed_version

project = "invopt-framework"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "examples/invopt-*", "images/**/*.md"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"

html_show_copyright = False
