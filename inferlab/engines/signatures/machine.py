"""What the host, Docker, the driver or the model hub refused."""

from inferlab.engines.signatures.signature import Signature

SIGNATURES = (
    Signature(
        "port_in_use",
        r"couldn't bind HTTP server socket|[Aa]ddress already in use|port is already allocated",
        "The engine's port is already in use.",
        "Stop what listens there, or leave the port for inferlab to choose.",
    ),
    Signature(
        "disk_full",
        r"[Nn]o space left on device",
        "The disk is full.",
        "Free some space, or point INFERLAB_CACHE at a larger disk.",
    ),
    Signature(
        "bad_argument",
        r"error: invalid argument|error while handling argument|unknown (?:shorthand )?flag"
        r"|error: unrecognized arguments|error: argument -|error: unexpected argument",
        "The engine does not accept one of its flags.",
        "Check args against this version's --help.",
    ),
    Signature(
        "shared_memory_too_small",
        r"Insufficient space in \S{1,200} for",
        "The shared memory that the engine's processes talk through is too small.",
        "Enlarge /dev/shm on the host; in a container of your own, pass --ipc=host or --shm-size.",
    ),
    Signature(
        "no_accelerator",
        r"Failed to infer device type",
        "The engine sees no GPU.",
        "Check the driver with inspect_host, and that neither gpus=0 nor env hides the GPU. With "
        "no GPU, use a CPU build or llama.cpp.",
        unless=("driver_too_old", "driver_mismatch", "gpu_lost"),
    ),
    Signature(
        "no_container_toolkit",
        r'could not select device driver "\w{0,20}" with capabilities: \[\[gpu',
        "Docker cannot hand a GPU to a container.",
        "Install the NVIDIA Container Toolkit and restart Docker (not the snap), or use "
        "runtime=environment.",
    ),
    Signature(
        "driver_too_old",
        r"requirement error: unsatisfied condition: cuda>="
        r"|the provided PTX was compiled with an unsupported toolchain",
        "The driver is older than the CUDA that this build was made with.",
        "Update the driver, or set image or version to a build for the CUDA version that "
        "inspect_host shows.",
    ),
    Signature(
        "driver_mismatch",
        r"system has unsupported display driver / cuda driver combination",
        "The container loaded a CUDA driver library that differs from the host's.",
        "Put the host's driver libraries first in LD_LIBRARY_PATH, through env.",
    ),
    Signature(
        "image_lacks_arch",
        r"no kernel image is available for execution on the device",
        "This build has no kernels for this GPU.",
        "Set image, binary or version to a build for its compute capability; verify_gpu_arch "
        "lists what this one has.",
    ),
    Signature(
        "gpu_lost",
        r"Failed to initialize NVML: Unknown Error",
        "The running container lost its GPU. Ollama then goes on with the CPU.",
        "Deploy again. Docker's cgroupfs driver keeps it from coming back.",
    ),
    Signature(
        "gated_model",
        r"GatedRepoError|Cannot access gated repo|You are trying to access a gated repo",
        "The model is gated, and there is no token or its owner was not granted access.",
        "Accept the terms on the model's page, and set HF_TOKEN where inferlab runs.",
    ),
    Signature(
        "hub_rate_limit",
        r"429 Client Error: Too Many Requests|We had to rate limit your IP|GET failed \(429\)",
        "The model hub is rate-limiting this address, which can stop even a cached model.",
        "Set HF_TOKEN where inferlab runs, or give model as a path on the host.",
    ),
)
