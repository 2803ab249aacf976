# A Ray head queries cloud metadata addresses unless its home folder holds this file.
{}
