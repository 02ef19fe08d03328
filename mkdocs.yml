# `make docs` copies the manual to build/manual, so that its links work in the repository too.
site_name: nasion
docs_dir: build/manual
use_directory_urls: false  # it opens from a disk, with no server
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false  # no request leaves the reader's machine
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [pipeline, service]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [griffe_pydantic]
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start: README.md
  - docs/examples.md
  - docs/methods.md
  - Using it:
      - docs/options.md
      - docs/recordings.md
      - docs/detection.md
      - docs/fill.md
      - docs/studies.md
      - docs/live.md
  - A server:
      - docs/web.md
      - docs/service.md
      - docs/deployment.md
  - ZUNA:
      - docs/zuna.md
      - docs/embeddings.md
      - docs/upstream.md
  - Evidence:
      - docs/accuracy.md
      - docs/speed.md
      - docs/verified.md
  - docs/reference.md
  - docs/development.md
  - CHANGELOG.md
