# The manual as a site. `make docs` builds it into site/.
site_name: recsys_plugins
strict: true
use_directory_urls: false  # The pages then open from the disk too.
hooks: [tools/site_files.py, tools/reference.py]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false  # The default fonts come from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  # This makes the same anchors as GitHub does, so a link works in both places.
  - toc: {permalink: true, toc_depth: 3, slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - Home: README.md
  - Start:
      - For a shop: docs/shop.md
      - For a researcher: docs/research.md
      - Glossary: docs/glossary.md
  - Data:
      - Your data: docs/data.md
      - Databases: docs/databases.md
      - Clickstreams: docs/clickstreams.md
      - Protocols and metrics: docs/protocols.md
  - Models:
      - Built-in models: docs/models.md
      - TwoTower: docs/two-tower.md
      - BayesianPMF: docs/bayesian.md
      - RecBole: docs/recbole.md
      - Writing a plugin: docs/plugins.md
      - Hybrids: docs/hybrids.md
  - Choose:
      - Automatically: docs/auto.md
      - Comparing: docs/comparing.md
      - Tuning and studies: docs/tuning.md
      - Backtesting: docs/backtesting.md
      - Report and demo: docs/report.md
      - Results: docs/results.md
  - Use:
      - From Python: docs/api.md
      - Asking a model: docs/recommending.md
      - Serving: docs/serving.md
      - Refreshing: docs/refreshing.md
      - Testing live: docs/live.md
  - Reference:
      - Commands: docs/reference/commands.md
      - Settings: docs/reference/settings.md
      - Python: docs/reference/python.md
      - HTTP: docs/reference/http.md
  - Project:
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
