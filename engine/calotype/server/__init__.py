"""Serves A1111's and OpenAI's routes. The web framework is loaded only when a server starts."""

from calotype.server.listener import DEFAULT_PORT, LOOPBACK, Server
from calotype.server.queues import EngineQueue, JobQueue, Ticket

__all__ = ["DEFAULT_PORT", "LOOPBACK", "EngineQueue", "JobQueue", "Server", "Ticket"]
