"""Why a fit stopped, by who may be told."""


class ModelError(Exception):
    """A bad plan, a bad model file or a joint fit that failed. It rests on nothing that is private."""


class SiteError(ModelError):
    """A fault in this site's own rows. Only its owner may read the message."""
