# Run the whole Windows suite, and then critest, on a real Windows Server that has the Containers feature and Go.
# Usage, as an administrator and from the top of the checkout:  powershell -File hack\windows\test.ps1
# It needs an HNS network named nat, such as Docker makes. All its files are in Work.
param(
	[string]$Image = 'mcr.microsoft.com/windows/nanoserver:ltsc2022',
	[string]$Work = "$env:SystemDrive\tasklet-test"
)
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
$containerdVersion = '2.4.2'
$cniVersion = 'v0.3.1'
$critestVersion = 'v1.37.0'

# PowerShell does not stop for a program that fails.
function Invoke-Checked([scriptblock]$Command) {
	& $Command
	if ($LASTEXITCODE -ne 0) { throw "exit code ${LASTEXITCODE}: $Command" }
}

function Expand-Download([string]$Url, [string]$Into) {
	$archive = Join-Path $Work (Split-Path -Leaf $Url)
	if (-not (Test-Path $archive)) { Invoke-WebRequest -UseBasicParsing $Url -OutFile $archive }
	New-Item -ItemType Directory -Force $Into | Out-Null
	Invoke-Checked { & "$env:SystemRoot\System32\tar.exe" -xf $archive -C $Into }
}

New-Item -ItemType Directory -Force "$Work\bin", "$Work\tmp", "$Work\cni\conf" | Out-Null
Expand-Download "https://github.com/containerd/containerd/releases/download/v$containerdVersion/containerd-$containerdVersion-windows-amd64.tar.gz" "$Work\containerd"
Expand-Download "https://github.com/microsoft/windows-container-networking/releases/download/$cniVersion/windows-container-networking-cni-amd64-$cniVersion.zip" "$Work\cni\bin"
Expand-Download "https://github.com/kubernetes-sigs/cri-tools/releases/download/$critestVersion/critest-$critestVersion-windows-amd64.tar.gz" "$Work\critest"
Copy-Item "$Work\containerd\bin\containerd-shim-runhcs-v1.exe" "$Work\bin"
Invoke-Checked { go build -o "$Work\bin\" .\cmd\... }

# A service's tasks run as LocalService, which could not read a test program in an administrator's profile.
$env:GOTMPDIR = "$Work\tmp"
$env:TASKLET_TEST_BIN = "$Work\bin"
$env:TASKLET_TEST_IMAGE = $Image
Invoke-Checked { go test -count=1 -v -timeout 40m .\platform_windows\... .\e2e\windows .\runtime\fetcher }

$network = Get-HnsNetwork | Where-Object Name -EQ 'nat'
if (-not $network) { throw 'critest needs an HNS network named nat; starting Docker once makes it' }
@{
	cniVersion = '0.3.0'; name = 'nat'; type = 'nat'; master = 'Ethernet'
	ipam = @{ subnet = $network.Subnets[0].AddressPrefix; routes = @(@{ GW = $network.Subnets[0].GatewayAddress }) }
	capabilities = @{ portMappings = $true; dns = $true }
} | ConvertTo-Json -Depth 4 | Set-Content "$Work\cni\conf\nat.conf"

$endpoint = 'npipe:////./pipe/tasklet-critest'
$flags = '--config=', '--service-name', 'tasklet-critest', '--cgroup-root', 'critest', '--socket', $endpoint,
	'--run-dir', "$Work\run", '--data-dir', "$Work\data", '--cni-conf-dir', "$Work\cni\conf", '--cni-bin-dir', "$Work\cni\bin"
try {
	Invoke-Checked { & "$Work\bin\taskletd.exe" @flags --service install }
	Invoke-Checked { & "$Work\critest\critest.exe" "--runtime-endpoint=$endpoint" "--image-endpoint=$endpoint" }
} finally {
	& "$Work\bin\taskletd.exe" @flags --service uninstall
	& "$Work\bin\taskletd.exe" @flags --purge
}
