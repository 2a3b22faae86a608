site_name: tgmetrics-gpu
hooks: [docs/site_files.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Overview: README.md
  - docs/getting-started.md
  - Guides:
      - docs/guides/trainers.md
      - docs/guides/rewards.md
      - docs/guides/translation.md
      - docs/guides/speech.md
      - docs/guides/captions.md
      - docs/guides/perplexity.md
      - docs/guides/ranks.md
      - docs/guides/sweeps.md
      - docs/guides/own-metric.md
      - docs/guides/migrating.md
  - Reference:
      - docs/reference/metrics.md
      - docs/reference/inputs.md
      - docs/reference/files.md
      - docs/reference/errors.md
      - docs/reference/limits.md
  - API:
      - docs/api/classes.md
      - docs/api/functional.md
      - docs/api/integrations.md
      - docs/api/analysis.md
      - docs/api/sweep.md
      - docs/api/command-line.md
  - Project:
      - docs/performance.md
      - benchmarks/results/README.md
      - docs/development.md
      - CHANGELOG.md
