site_name: fuel_stream
site_description: Turn files into training data once, keep it current, and read it at memory-map speed.
# So that the built site can be read straight from the disk.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

nav:
  - index.md
  - Guides:
      - guides/pictures.md
      - guides/segmentation.md
      - guides/features.md
      - guides/corpus.md
      - guides/chat.md
      - guides/tables.md
      - guides/audio.md
      - guides/patches.md
      - guides/switching.md
  - Basics:
      - rows.md
      - concepts.md
      - migration.md
  - Reading data:
      - datasets.md
      - splits.md
      - samplers.md
      - grids.md
  - Changing it:
      - transformers.md
      - functions.md
      - pictures.md
      - sequences.md
      - parallel.md
      - extending.md
  - Stores:
      - saving.md
      - updating.md
      - partitions.md
      - trust.md
      - cloud.md
      - cli.md
      - format.md
  - Training:
      - gpu.md
      - frameworks.md
      - checkpoints.md
      - performance.md
  - API:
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
