# nbs/_quarto.yml is a link to this file, for nbdev. scripts/docs_sidebar.py writes sidebar.yml.
project:
  type: website

format:
  html:
    theme: [cosmo, styles.scss]
    include-after-body: site.html
    toc: true
    tbl-colwidths: false
    html-math-method: mathml
    grid:
      sidebar-width: 280px
      margin-width: 200px
      body-width: 950px

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]
