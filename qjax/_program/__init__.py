"""A circuit as hashable structure plus arrays, and the rewrites that know no back end."""
