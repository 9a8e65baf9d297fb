site_name: pixfeed
strict: true
exclude_docs: "*.py*"
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, toc.integrate]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/fence_examples.py]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            filters: ["!^_"]

nav:
  - README.md
  - Tutorial: tutorial.md
  - from-pytorch.md
  - Guides:
      - guides/class-conditional.md
      - guides/fine-tuning.md
      - guides/scale.md
      - guides/video.md
      - guides/image-to-image.md
      - guides/reproducing.md
  - guarantees.md
  - performance.md
  - Reference:
      - reference/api.md
      - Opening data:
          - reference/formats/README.md
          - reference/formats/images.md
          - reference/formats/arrays.md
          - reference/formats/records.md
          - reference/formats/latents.md
          - reference/video.md
          - reference/captions.md
          - reference/own-code.md
          - reference/remote.md
          - reference/indexes.md
          - reference/datasets.md
          - reference/generated.md
      - Preparing rows:
          - reference/pixels.md
          - reference/resize.md
          - reference/buckets.md
          - reference/clips.md
          - reference/cache.md
          - reference/latents.md
          - reference/saving.md
      - Batches:
          - reference/loader.md
          - reference/transforms.md
          - reference/plans.md
          - reference/progressive.md
          - reference/frameworks.md
          - reference/distributed.md
      - Recipes:
          - reference/recipes/README.md
          - reference/recipes/adm-and-dit.md
          - reference/recipes/edm.md
          - reference/recipes/diffusers.md
          - reference/recipes/pix2pix.md
          - reference/recipes/progan.md
          - reference/recipes/vdvae.md
          - reference/recipes/diffusion.md
          - reference/recipes/nem.md
          - reference/recipes/wae.md
      - Commands:
          - reference/cli.md
          - reference/preview.md
          - reference/export.md
      - Limits and failures:
          - reference/limits.md
          - reference/failures.md
          - reference/long-runs.md
  - architecture.md
