"""Programs that submit on behalf of students, such as Gradescope."""
