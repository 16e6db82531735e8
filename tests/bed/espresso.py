"""A self-consistent field calculation of silicon for Debian's Quantum ESPRESSO."""

import gzip
import re
from pathlib import Path

COMMAND = ["pw.x", "-input", "silicon.in"]
PSEUDOPOTENTIAL = Path("/usr/share/doc/quantum-espresso/examples/EPW/sic/pp/Si.pz-vbc.UPF.gz")

# The total energy in Ry of this crystal in the package's examples/PHonon/example01/reference.
ENERGY = -15.84452726

SILICON = """\
&control calculation='scf', pseudo_dir='.', outdir='.', tstress=.true., tprnfor=.true. /
&system ibrav=2, celldm(1)=10.2, nat=2, ntyp=1, ecutwfc=18.0 /
&electrons conv_thr=1.0d-8 /
ATOMIC_SPECIES
Si 28.086 Si.UPF
ATOMIC_POSITIONS alat
Si 0.00 0.00 0.00
Si 0.25 0.25 0.25
K_POINTS automatic
4 4 4 1 1 1
"""


def input_files() -> dict[str, str]:
    return {"silicon.in": SILICON, "Si.UPF": gzip.decompress(PSEUDOPOTENTIAL.read_bytes()).decode()}


def total_energy(output: str) -> float:
    found = re.search(r"^! +total energy += +(\S+) Ry", output, re.MULTILINE)
    assert found, f"the calculation did not converge:\n{output[-1500:]}"
    return float(found[1])
