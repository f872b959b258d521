"""Tables that stay on a site's own Dask cluster."""
