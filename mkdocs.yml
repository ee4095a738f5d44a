site_name: Flowtime
site_dir: build/docs
use_directory_urls: false # so that the site also opens from disk
theme:
  name: readthedocs
  highlightjs: false # it would load from another site
hooks: [docs/site/hooks.py]
exclude_docs: site/hooks.py
extra_css: [site/style.css]
markdown_extensions: [pymdownx.superfences, sane_lists, toc: { permalink: true }]
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - concepts.md
      - choosing.md
      - history.md
      - run.md
      - kubernetes.md
      - airflow.md
      - snakemake.md
      - dask.md
      - orchestrators.md
  - Operate:
      - operations.md
      - troubleshooting.md
      - tokens.md
      - sharing.md
      - sizing.md
      - healing.md
      - storage.md
      - compare.md
      - capacity.md
      - online-learning.md
  - Reference:
      - api.md
      - commands.md
      - formats.md
      - metrics.md
      - simulator.md
      - plan.md
      - dlt.md
      - changelog.md
  - How it works:
      - scheduling.md
      - forecasts.md
      - papers.md
      - training.md
      - clusters.md
      - results.md
      - performance.md
      - benchmarks.md
      - architecture.md
      - planner.md
