from turnkeeper.runtime.toolbox import Toolbox

__all__ = ["Toolbox"]
