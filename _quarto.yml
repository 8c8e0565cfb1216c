project:
  type: website

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    tbl-colwidths: false
    html-math-method: mathml
    grid:
      body-width: 950px

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]
