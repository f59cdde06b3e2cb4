"""Where rows come from. A source only lists them; their roles, truth, groups and splits are settled afterwards."""
