"""A session as a JSON document: the export, and the plain form that hand-rolled agents keep."""
