# The public names. Type checkers read this file, and so does `lazy_loader` at run time.

from .agents.base import Agent as Agent
from .agents.base import OnPolicyAgent as OnPolicyAgent
from .agents.ddpg import Ddpg as Ddpg
from .agents.off_policy import AgentState as AgentState
from .agents.off_policy import OffPolicyAgent as OffPolicyAgent
from .agents.sac import Sac as Sac
from .config.config import Config as Config
from .core.data import Attempt as Attempt
from .core.data import Batch as Batch
from .core.data import Episodes as Episodes
from .core.data import Progress as Progress
from .core.data import Steps as Steps
from .features.inputs import Inputs as Inputs
from .networks.base import Actor as Actor
from .networks.base import Critic as Critic
from .networks.layers import Layers as Layers
from .policy.loading import load_policy as load_policy
from .policy.stored_run import load_run as load_run
from .replay.base import Strategy as Strategy
from .replay.buffer import Buffer as Buffer
from .replay.contrastive import contrastive_loss as contrastive_loss
from .replay.hindsight import Hindsight as Hindsight
from .replay.scores import diversity_score as diversity_score
from .replay.scores import quality_score as quality_score
from .runs.training import train as train
from .teachers.base import Student as Student
from .teachers.base import Teacher as Teacher

__version__: str
_LOADED: float
