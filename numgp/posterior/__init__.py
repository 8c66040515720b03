"""The distributions behind a solution, and what is predicted from them."""
