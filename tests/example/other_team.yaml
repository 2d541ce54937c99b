load_from:
  - python_file:
      relative_path: other_team.py
      location_name: other_team
