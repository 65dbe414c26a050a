; The installer for Windows. build_installers.py defines VERSION, SIZE_GB, PAYLOAD and OUT.
Target amd64-unicode
ManifestDPIAware true
RequestExecutionLevel user
SetCompressor /SOLID lzma
Name "gazewave"
OutFile "${OUT}"
BrandingText "gazewave ${VERSION}"
ShowInstDetails show

!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh

!define FOLDER "$LOCALAPPDATA\Programs\gazewave"
!define PROGRAM "$INSTDIR\program"
!define PREVIOUS "$INSTDIR\previous"
!define COMMANDS "${PROGRAM}\venv\Scripts"
!define /math MARQUEE 0x50000000 | 8 ; WS_CHILD, WS_VISIBLE and PBS_MARQUEE
; The window quotes its commands for this shell.
!define POWERSHELL "$SYSDIR\WindowsPowerShell\v1.0\powershell.exe"
!define REGISTRY "Software\Microsoft\Windows\CurrentVersion\Uninstall\gazewave"

!define MUI_ICON "${PAYLOAD}/setup/gazewave.ico"
!define MUI_UNICON "${MUI_ICON}"
!define MUI_COMPONENTSPAGE_NODESC
!define MUI_COMPONENTSPAGE_TEXT_TOP "gazewave is installed for you alone. It downloads its \
libraries, so it needs the internet once. EyeLink support is SR Research's pylink, under their licence."
!insertmacro MUI_PAGE_COMPONENTS
!insertmacro MUI_PAGE_INSTFILES
!define MUI_FINISHPAGE_TEXT "gazewave is in the Start menu."
!define MUI_FINISHPAGE_RUN "${COMMANDS}\gazewave-window.exe"
!insertmacro MUI_PAGE_FINISH
!define MUI_UNCONFIRMPAGE_TEXT_TOP "This removes the program. Your studies stay."
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

; A session starts new processes from these files for as long as it runs.
!macro RefuseWhileRunning
    System::Call 'kernel32::CreateMutex(p 0, i 0, t "gazewave-setup") p .r1 ?e'
    Pop $0
    ${If} $0 = 183
        MessageBox MB_ICONSTOP "gazewave is already being installed or removed." /SD IDOK
        Abort
    ${EndIf}
    ${If} ${FileExists} "${PROGRAM}\python\python3.dll"
        ClearErrors
        FileOpen $0 "${PROGRAM}\python\python3.dll" a
        ${If} ${Errors}
            MessageBox MB_ICONSTOP "gazewave is running. Let its session or training end, close \
it, and try again." /SD IDOK
            Abort
        ${EndIf}
        FileClose $0
    ${EndIf}
!macroend

; Leaves the last version that was installed to its end, if any.
Function Restore
    SetDetailsPrint none
    SetOutPath "$DOCUMENTS"
    ${IfNot} ${FileExists} "${PROGRAM}\ready"
        RMDir /r "${PROGRAM}"
        ${If} ${FileExists} "${PREVIOUS}\ready"
            Rename "${PREVIOUS}" "${PROGRAM}"
            Goto done
        ${EndIf}
    ${EndIf}
    RMDir /r "${PREVIOUS}"
    done:
    SetDetailsPrint both
FunctionEnd

Section "gazewave"
    SectionIn RO
    !define /math SIZE_KB ${SIZE_GB} * 1000000
    AddSize ${SIZE_KB}
SectionEnd

Section /o "EyeLink support" EYELINK
SectionEnd

Section
    Call Restore
    ${If} ${FileExists} "${PROGRAM}\*"
        ClearErrors
        Rename "${PROGRAM}" "${PREVIOUS}"
        ${If} ${Errors}
            Abort "The earlier version is in use. Close it, and try again."
        ${EndIf}
    ${EndIf}
    DetailPrint "Unpacking Python"
    SetDetailsPrint none
    SetOutPath "${PROGRAM}"
    File /r "${PAYLOAD}/*"
    SetDetailsPrint both

    DetailPrint "Installing the libraries"
    ; Nobody knows how far a download has come, so the bar only shows that work goes on.
    System::Call 'user32::SetWindowLong(p $mui.InstFilesPage.ProgressBar, i -16, i ${MARQUEE})'
    SendMessage $mui.InstFilesPage.ProgressBar ${PBM_SETMARQUEE} 1 0
    StrCpy $1 ""
    ${If} ${SectionIsSelected} ${EYELINK}
        StrCpy $1 "--eyelink"
    ${EndIf}
    nsExec::ExecToLog '"${PROGRAM}\python\python.exe" -E -s "${PROGRAM}\setup\finish_install.py" $1'
    Pop $0
    SendMessage $mui.InstFilesPage.ProgressBar ${PBM_SETMARQUEE} 0 0
    ; The shortcuts start where this leaves us: in Documents, never among the program's files.
    Call Restore
    ${If} $0 != 0
        Abort "gazewave was not installed. Any earlier version is as it was."
    ${EndIf}

    CreateShortcut "$SMPROGRAMS\gazewave.lnk" "${COMMANDS}\gazewave-window.exe" "" \
        "${PROGRAM}\gazewave.ico"
    CreateShortcut "$SMPROGRAMS\gazewave prompt.lnk" "${POWERSHELL}" `-NoExit -NoLogo -Command \
"$$env:Path = $$env:LOCALAPPDATA + '\Programs\gazewave\program\venv\Scripts;' + $$env:Path"`
    WriteUninstaller "$INSTDIR\uninstall.exe"
    WriteRegStr HKCU "${REGISTRY}" DisplayName "gazewave"
    WriteRegStr HKCU "${REGISTRY}" DisplayVersion "${VERSION}"
    WriteRegStr HKCU "${REGISTRY}" DisplayIcon "${PROGRAM}\gazewave.ico"
    WriteRegStr HKCU "${REGISTRY}" UninstallString '"$INSTDIR\uninstall.exe"'
    WriteRegDWORD HKCU "${REGISTRY}" NoModify 1
    WriteRegDWORD HKCU "${REGISTRY}" NoRepair 1
SectionEnd

Function .onInit
    ; The folder is fixed, since installing and uninstalling empty parts of it.
    StrCpy $INSTDIR "${FOLDER}"
    !insertmacro RefuseWhileRunning
    ${GetParameters} $0
    ClearErrors
    ${GetOptions} $0 /EYELINK $1
    ${IfNot} ${Errors}
        !insertmacro SelectSection ${EYELINK}
    ${EndIf}
FunctionEnd

Function un.onInit
    StrCpy $INSTDIR "${FOLDER}"
    !insertmacro RefuseWhileRunning
FunctionEnd

Section Uninstall
    SetDetailsPrint textonly
    RMDir /r "${PROGRAM}"
    RMDir /r "${PREVIOUS}"
    RMDir /r "$INSTDIR\downloads"
    Delete "$INSTDIR\uninstall.exe"
    RMDir "$INSTDIR"
    Delete "$SMPROGRAMS\gazewave.lnk"
    Delete "$SMPROGRAMS\gazewave prompt.lnk"
    DeleteRegKey HKCU "${REGISTRY}"
SectionEnd
