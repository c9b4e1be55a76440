"""Setting importer up: first files, a check of the surroundings, and files for supervisors."""
