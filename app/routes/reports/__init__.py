"""Routes for the gradebook, its exports, students' records and the dashboard."""
