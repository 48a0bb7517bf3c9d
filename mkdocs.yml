site_name: pgm_motion
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_root_heading: true, show_root_full_path: false, show_source: false, members: false, heading_level: 3, docstring_options: { warnings: false } }
nav:
  - index.md
  - install.md
  - Tutorials: [tutorials/markers.md, tutorials/behaviour.md, tutorials/pyro.md]
  - How to: [motion-capture.md, review.md, labeling.md, video.md, movemes.md, teaching.md, groups.md, actions.md, priors.md, pyro.md, studies.md, extending.md]
  - Models and recipes: [body.md, rigid.md, trials.md, recipes.md, switching.md, constellations.md]
  - Reference: [posteriors.md, formats.md, python.md, benchmarks.md, architecture.md]
