"""A package, as Pgx installs one of the same name, which would hide a plain folder."""
