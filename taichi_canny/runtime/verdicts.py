"""What the start-up check made of a driver. The cache remembers a pass, for that GPU model and driver version."""

from taichi_canny.runtime import cache


class DriverRefused(RuntimeError):
    @classmethod
    def because(cls, backend: str, gpu: str, fault: str) -> "DriverRefused":
        return cls(
            f"the {backend} driver of {gpu} {fault}, and is refused. Update the driver, or choose another backend."
        )


def has_passed(gpu: str, driver: str) -> bool:
    return cache.read(_key(gpu, driver)) is not None


def note_pass(gpu: str, driver: str) -> None:
    cache.write(_key(gpu, driver), b"")


def _key(gpu: str, driver: str) -> str:
    return f"the known answer, on {gpu} with {driver}"
