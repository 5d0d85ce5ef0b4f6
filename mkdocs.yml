site_name: fastml
theme: readthedocs
strict: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            docstring_style: null
            merge_init_into_class: true
            inherited_members: true
