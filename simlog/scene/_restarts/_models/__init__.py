"""What a run changes in a torch model beside its state dict. It imports torch."""

from simlog.scene._restarts._models._watching import WatchedModels as WatchedModels
