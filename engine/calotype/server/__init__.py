"""Serves A1111's and OpenAI's routes. The web framework is loaded only when a server starts."""

from calotype.server.queues import EngineQueue, JobQueue, Ticket
from calotype.server.serving import DEFAULT_PORT, LOOPBACK, Server

__all__ = ["DEFAULT_PORT", "LOOPBACK", "EngineQueue", "JobQueue", "Server", "Ticket"]
