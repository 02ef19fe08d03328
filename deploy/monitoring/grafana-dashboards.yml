apiVersion: 1
providers:
  - name: Ray
    folder: Ray
    options:
      path: /dashboards  # Ray writes these when it starts
  - name: nasion
    options:
      path: /nasion-dashboards
