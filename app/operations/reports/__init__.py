"""Reports for staff: the dashboard, the gradebook, each student's record, and exports."""
