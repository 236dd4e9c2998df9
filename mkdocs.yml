site_name: fuel_stream
site_description: Compose a data stream, save it to a standard file once, replay it at memory-map speed.
# So that the built site can be read straight from the disk.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

nav:
  - Start:
      - index.md
      - concepts.md
      - migration.md
  - Pipelines:
      - datasets.md
      - splits.md
      - transformers.md
      - pictures.md
      - samplers.md
      - sequences.md
      - checkpoints.md
      - grids.md
      - parallel.md
      - gpu.md
      - frameworks.md
      - extending.md
  - Stores:
      - saving.md
      - updating.md
      - trust.md
      - cloud.md
      - cli.md
      - format.md
      - performance.md
  - Reference:
      - api/saving.md
      - api/datasets.md
      - api/streams.md
      - api/schemes.md
      - api/transformers.md
      - api/grids.md
      - api/pytorch.md
      - api/utilities.md
  - Development:
      - architecture.md
      - contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [scripts/docs_extension.py]
            filters: public
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
